"""The command. A spawned process cannot import what is defined here, so `measure` has the work."""

from benchmarks.endurance.measure import main

main()
