# yaml-language-server: $schema=../.cairn/schemas/cluster.json
# Settings for one cluster. The file name must match the agent's --cluster flag, which defaults to "default".
vars:
  environment: development
