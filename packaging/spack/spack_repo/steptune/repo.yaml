repo:
  namespace: steptune
  api: v2.0
