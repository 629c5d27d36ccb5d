"""The functions behind `edge_gru.export`, `bundle`, `memory`, `bench` and the commands of those names."""
