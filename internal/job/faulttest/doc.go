// Package faulttest holds only tests. Each makes something go wrong in a job,
// and checks the verdict that its ranks get through the public API.
package faulttest
