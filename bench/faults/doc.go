// Package faults measures how allsum fails: a seeded campaign of random faults,
// the time to a verdict, and the overhead of the monitor. It holds only tests and
// benchmarks, and docs/performance.md has their commands and figures.
package faults
