"""What users call, and conversion from other libraries."""
