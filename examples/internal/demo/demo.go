// Package demo holds what the examples have in common: the choice of backend,
// and the exit codes of `allsum check`.
package demo

import (
	"context"
	"errors"
	"flag"
	"fmt"
	"os"
	"os/signal"
	"syscall"

	"github.com/allsum-go/allsum"
	"github.com/allsum-go/allsum/gpu"
)

// ErrWrongData is the error of an example whose result is not what it should be.
var ErrWrongData = errors.New("wrong data")

var (
	backend = flag.String("backend", "auto", "`auto` (the GPUs if the host has any), cpu, or nccl even if all ranks share a GPU")
	library = flag.String("nccl-lib", "", "the NCCL library's `file`, instead of the first one found")
)

// Main parses the flags, calls run with a context that ends on Ctrl-C, and exits.
func Main(run func(context.Context) error) {
	flag.CommandLine.Init(os.Args[0], flag.ContinueOnError)
	if err := flag.CommandLine.Parse(os.Args[1:]); errors.Is(err, flag.ErrHelp) {
		os.Exit(0)
	} else if err != nil {
		os.Exit(64) // package flag has said why
	}
	if flag.NArg() > 0 {
		exit(fmt.Errorf("%w: unexpected argument %q", allsum.ErrConfig, flag.Arg(0)))
	}
	ctx, stop := signal.NotifyContext(context.Background(), os.Interrupt, syscall.SIGTERM)
	err := run(ctx)
	stop()
	if err != nil {
		exit(err)
	}
}

func exit(err error) {
	fmt.Fprintln(os.Stderr, "error:", err)
	switch {
	case errors.Is(err, gpu.ErrUnavailable):
		os.Exit(2)
	case errors.Is(err, ErrWrongData):
		os.Exit(3)
	case errors.As(err, new(*allsum.Error)):
		os.Exit(1)
	case errors.Is(err, allsum.ErrConfig):
		os.Exit(64)
	}
	os.Exit(1)
}

// Device opens the GPU that --backend asks for, and returns nil for the CPU.
// Ranks take a host's GPUs in turn, and share them if there are too few.
func Device(localRank int, opts ...gpu.Option) (*allsum.Device, error) {
	opts = append(opts, gpu.WithLibrary(*library))
	switch *backend {
	case "cpu", "gloo":
		return nil, nil
	case "auto":
		if present, _ := gpu.Hardware(); !present {
			return nil, nil
		}
	case "nccl", "rccl":
		opts = append(opts, gpu.WithOnlyNCCL())
	default:
		return nil, fmt.Errorf("%w: --backend %q is not auto, cpu or nccl", allsum.ErrConfig, *backend)
	}
	count, err := gpu.Count()
	if err != nil {
		return nil, err
	}
	return gpu.Open(localRank%count, opts...)
}

// Config is allsum.FromEnv, with the Device for this rank.
func Config(opts ...gpu.Option) (allsum.Config, error) {
	cfg, err := allsum.FromEnv()
	if err == nil {
		cfg.Device, err = Device(cfg.LocalRank, opts...)
	}
	return cfg, err
}

// Backend names what moves the Arrays of a group with this device.
func Backend(dev *allsum.Device) string {
	if dev == nil {
		return "cpu"
	}
	return gpu.Describe(dev).Library
}

// Array returns a new Array that holds the values.
func Array[T allsum.Elem](g *allsum.Group, values []T) (*allsum.Array[T], error) {
	a, err := allsum.Alloc[T](g, len(values))
	if err != nil {
		return nil, err
	}
	return a, a.CopyFrom(values)
}

// Values returns a copy of what an Array holds.
func Values[T allsum.Elem](a *allsum.Array[T]) ([]T, error) {
	values := make([]T, a.Len())
	return values, a.CopyTo(values)
}

// Finish tells all ranks whether each one's result is right, and closes the group.
// If any result is wrong, it returns ErrWrongData on all.
func Finish(ctx context.Context, g *allsum.Group, right bool) error {
	allRight := []int32{0}
	if right {
		allRight[0] = 1
	}
	if err := g.Do(ctx, allsum.AllReduce(allRight, allsum.Min)); err != nil {
		return err
	}
	switch err := g.Close(); {
	case !right:
		return fmt.Errorf("%w on rank %d", ErrWrongData, g.Rank())
	case allRight[0] == 0:
		return fmt.Errorf("%w on another rank", ErrWrongData)
	default:
		return err
	}
}
