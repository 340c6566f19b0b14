/* The table of commands. */
#include "harness/cli/commands.h"

const st_command st_command_table[] = {
    {"inspect", ST_FOR_INSPECT, "MODEL", NULL, st_command_inspect,
     "Show a model's inputs, parameters, operations, blocks and memory",
     "steptune inspect model.onnx --dim batch=8"},
    {"fit", ST_FOR_FIT, NULL, "--budget", st_command_fit,
     "Predict whether a PyTorch model fits on so many GPUs, without any",
     "steptune fit --hf ./llama --budget 80GiB --ranks-per-trial 1,8,64"},
    {"plan", ST_FOR_PLAN, "MODEL", NULL, st_command_plan, "Plan one candidate without running it",
     "steptune plan gpt --set checkpoint=block -o plan.json"},
    {"run", ST_FOR_RUN, "MODEL", NULL, st_command_run,
     "Run and time one plan; under mpirun, data-parallel",
     "steptune run gpt --plan plan.json --steps 10"},
    {"tune", ST_FOR_TUNE, "MODEL", "--output", st_command_tune,
     "Measure the candidates, and name the fastest that fits the budget",
     "mpirun -np 2 steptune tune model.onnx --budget 70% -o run.h5"},
    {"show", ST_FOR_SHOW, "RESULTS.h5", NULL, st_command_show, "Show the ranking in a results file",
     "steptune show run.h5"},
    {"report", ST_FOR_REPORT, "RESULTS.h5", "--output", st_command_report,
     "Write a results file as one web page, with charts", "steptune report run.h5 -o report.html"},
    {"export", ST_FOR_EXPORT, "RESULTS.h5", "--to", st_command_export,
     "Print the best plan, for steptune, PyTorch, TensorFlow or Burn",
     "steptune export run.h5 --to plan > plan.json"},
    {"compare", ST_FOR_COMPARE, "OLD.h5 NEW.h5", NULL, st_command_compare,
     "Find what became slower or faster between two results files",
     "steptune compare old.h5 new.h5 --threshold 5%"},
    {"doctor", ST_FOR_DOCTOR, NULL, NULL, st_command_doctor,
     "Check MPI, binding, an all-reduce and every kernel on this machine",
     "mpirun -np 2 steptune doctor"},
};

const int st_command_count = ST_COUNT(st_command_table);
