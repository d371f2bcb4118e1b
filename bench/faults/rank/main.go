// Rank is allsum's side of bench/faults/compare: it sums 1024 ones, while rank 2
// commits the fault that the argument names.
package main

import (
	"context"
	"fmt"
	"os"
	"slices"
	"syscall"
	"time"

	"github.com/allsum-go/allsum"
)

func main() {
	if err := run(context.Background(), os.Args[1]); err != nil {
		fmt.Println(err)
		os.Exit(1)
	}
}

// raise waits for the signal to act, since another thread may be the one to take it.
func raise(sig syscall.Signal) error {
	err := syscall.Kill(os.Getpid(), sig)
	time.Sleep(time.Second)
	return err
}

func run(ctx context.Context, fault string) error {
	cfg, err := allsum.FromEnv()
	if err != nil {
		return err
	}
	g, err := allsum.Join(ctx, cfg)
	if err != nil {
		return err
	}
	defer g.Close()
	if err := g.Do(ctx, allsum.Barrier()); err != nil {
		return err
	}
	ones := slices.Repeat([]float32{1}, 1024)
	call := allsum.AllReduce(ones, allsum.Sum)
	if g.Rank() == 2 {
		switch fault {
		case "kill":
			err = raise(syscall.SIGKILL)
		case "stop":
			err = raise(syscall.SIGSTOP)
		case "type":
			call = allsum.AllReduce(slices.Repeat([]int32{1}, 1024), allsum.Sum)
		case "count":
			call = allsum.AllReduce(ones[:1022], allsum.Sum)
		}
	}
	if err == nil {
		err = g.Do(ctx, call)
	}
	if err == nil {
		fmt.Printf("sums from %g to %g\n", slices.Min(ones), slices.Max(ones))
	}
	return err
}
