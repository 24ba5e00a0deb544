"""Turns a program into something that runs, and reports what goes wrong."""
