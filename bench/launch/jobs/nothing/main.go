// Command nothing is the smallest Go program: the rank of the launch benchmark.
package main

func main() {}
