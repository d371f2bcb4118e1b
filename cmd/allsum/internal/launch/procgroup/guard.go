package procgroup

import (
	"os"
	"os/exec"
)

// Guard runs a program that has a Supervisor of its own, and passes signals on to it.
// If that fails or is killed, Guard kills the processes that it leaves. Like a
// Supervisor, it takes over the calling process.
func Guard(cmd *exec.Cmd, signals <-chan os.Signal) error {
	orphans := NewSupervisor(0)
	setProcessName("allsum-guard")
	if err := cmd.Start(); err != nil {
		return err
	}
	go func() {
		for sig := range signals {
			_ = cmd.Process.Signal(sig) // it may have ended
		}
	}()
	err := cmd.Wait()
	if err == nil {
		return nil
	}
	orphans.Kill()
	for {
		if _, allGone := orphans.Poll(); allGone {
			return err
		}
		<-orphans.Wake()
	}
}
