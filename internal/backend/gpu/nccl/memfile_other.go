//go:build !linux

package nccl

import (
	"errors"
	"os"
)

func memoryFile(string) (*os.File, error) { return nil, errors.ErrUnsupported }

func discard(*os.File, int64) {}
