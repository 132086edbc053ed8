"""Start the contenders, time them from outside, verify their stores and clean up."""
