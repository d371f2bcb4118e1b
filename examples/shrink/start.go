package main

import (
	"context"
	"errors"
	"fmt"
	"net"
	"os"
	"os/exec"

	"github.com/allsum-go/allsum"
)

// startRanks runs this program again for each rank, and lets the others run on when one dies.
func startRanks(ctx context.Context) error {
	if *ranks < 2 || *victim >= *ranks {
		return fmt.Errorf("%w: --ranks %d must be at least 2, and above --kill %d", allsum.ErrConfig, *ranks, *victim)
	}
	self, err := os.Executable()
	if err != nil {
		return err
	}
	port, err := freePort()
	if err != nil {
		return err
	}
	ctx, cancel := context.WithCancel(ctx)
	defer cancel() // it ends the first ranks, if a later one cannot start
	var all []*exec.Cmd
	for rank := range *ranks {
		cmd := exec.CommandContext(ctx, self, os.Args[1:]...)
		cmd.Env = append(os.Environ(), fmt.Sprint("RANK=", rank), fmt.Sprint("LOCAL_RANK=", rank), fmt.Sprint("WORLD_SIZE=", *ranks),
			"MASTER_ADDR=127.0.0.1", fmt.Sprint("MASTER_PORT=", port))
		cmd.Stdout = os.Stdout
		cmd.Stderr = os.Stderr
		if err := cmd.Start(); err != nil {
			return err
		}
		all = append(all, cmd)
	}
	var errs []error
	for rank, cmd := range all {
		if err := cmd.Wait(); err != nil && rank != *victim {
			errs = append(errs, fmt.Errorf("rank %d: %w", rank, err))
		}
	}
	return errors.Join(errs...)
}

func freePort() (int, error) {
	listener, err := net.Listen("tcp", "127.0.0.1:0")
	if err != nil {
		return 0, err
	}
	defer listener.Close()
	return listener.Addr().(*net.TCPAddr).Port, nil
}
