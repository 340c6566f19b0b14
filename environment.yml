# Everything that building and running steptune needs, for machines without root. See docs/tasks/install.md.
name: steptune
channels:
  - conda-forge
  - nodefaults
dependencies:
  - python>=3.10
  - pip
  - c-compiler
  - cmake>=3.22
  - ninja
  - pkg-config
  - openmpi=5
  - hdf5=*=nompi* # Only rank 0 writes.
  - onednn=3.*=*omp* # steptune sets its threads through OpenMP.
  - sleef
  - jansson
  - xxhash
  - yaml
  - liblzf
