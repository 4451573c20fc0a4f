- id: reprodata-scan
  name: reprodata scan
  description: Find seeding hazards in Python files and notebooks.
  entry: reprodata scan
  language: python
  types_or: [python, jupyter]
  require_serial: true
