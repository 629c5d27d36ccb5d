from edge_gru.cli import main

main(prog_name="edge-gru")
