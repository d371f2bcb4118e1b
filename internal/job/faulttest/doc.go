// Package faulttest tests that a job's ranks get the right verdict, through the
// public API, when something goes wrong. It holds only tests.
package faulttest
