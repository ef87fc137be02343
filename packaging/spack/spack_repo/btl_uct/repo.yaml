repo:
  namespace: btl_uct
  api: v2.0
