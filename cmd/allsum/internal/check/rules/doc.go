// Package rules judges facts and measurements. Each rule is a pure function
// that returns findings, whose hosts are the culprits.
package rules
