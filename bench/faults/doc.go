// Package faults measures how allsum fails: seeded campaigns of random faults, the time
// to a verdict and to a new group, and the overhead of the monitor. It holds only tests
// and benchmarks, and docs/performance.md has their commands and figures.
package faults
