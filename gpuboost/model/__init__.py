"""Trained models: the forest, prediction, explanation, files and exports."""
