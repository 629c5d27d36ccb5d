"""How far a model is from its source: samples, probes, SNR and task metrics."""
