//go:build !linux

package main

// bindToCore leaves the choice to the system, which has no call for this.
func bindToCore(int) {}
