"""Opens pickles, archives and tensor files as plain data, within limits and without running their code."""
