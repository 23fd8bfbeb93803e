snapshots:
  - name: airport_history
    relation: ref('airports')
    config: {unique_key: airport, strategy: check, check_cols: all}
