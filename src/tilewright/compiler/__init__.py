"""`compile()`: the pipeline, the cache, and the programs that they give."""
