//go:build !linux

package procgroup

import (
	"errors"
	"syscall"
)

// Without a subreaper, only descendants that stay in their process group can be
// found.
func adoptOrphans() {}

func setProcessName(string) {}

func sysProcAttr() *syscall.SysProcAttr { return &syscall.SysProcAttr{Setpgid: true} }

func anyDescendant(groups []int) bool { return len(descendants(groups)) > 0 }

func descendants(groups []int) []descendant {
	var found []descendant
	for _, group := range groups {
		if syscall.Kill(-group, 0) == nil {
			found = append(found, descendant{-group, group})
		}
	}
	return found
}

func allowedCPUs() ([]int, error) { return nil, errors.New("binding ranks to CPUs needs Linux") }

func onCPUs(_ []int, fork func() (int, error)) (int, error) { return fork() }
