"""What a job writes: records, tables, matrices and pictures."""
