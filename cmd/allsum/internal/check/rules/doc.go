// Package rules judges what a check has collected: the facts of the hosts, the
// results of the network probe, and the rates of the links. Each rule is a pure
// function that returns findings. A finding's hosts are the culprits, and its size
// does not grow with the job.
package rules
