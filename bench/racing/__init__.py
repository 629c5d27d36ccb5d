"""The parts of the speed benchmark, which bench/speed.py runs."""
