"""What the benchmarks of whole models on ranks share."""
