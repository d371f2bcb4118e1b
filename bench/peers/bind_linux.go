package main

import (
	"log"
	"runtime"

	"golang.org/x/sys/unix"
)

// bindToCore binds this goroutine to a thread, and that to a core. The thread ends with the goroutine.
func bindToCore(core int) {
	runtime.LockOSThread()
	var set unix.CPUSet
	set.Set(core)
	if err := unix.SchedSetaffinity(0, &set); err != nil {
		log.Fatalf("binding a thread to core %d: %v", core, err)
	}
}
