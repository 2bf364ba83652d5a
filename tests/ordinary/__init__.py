"""Ordinary inputs that have tripped other libraries, each with its right answer.

The inputs were written for this project; a docstring names the public report that suggested one.
"""
