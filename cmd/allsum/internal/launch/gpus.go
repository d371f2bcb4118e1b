package launch

import (
	"cmp"
	"errors"
	"fmt"
	"os"
	"slices"
	"strconv"
	"strings"

	"github.com/allsum-go/allsum/cmd/allsum/internal/report"
)

// A gpuPlan gives each local rank one GPU to see. The zero value leaves the ranks all GPUs.
type gpuPlan struct {
	devices []string // values of CUDA_VISIBLE_DEVICES; the ranks take them in turn
	shared  bool     // under Job.ShareGPUs
	ranks   int
}

func planGPUs(job Job, procs int) (gpuPlan, error) {
	if !job.VirtualLocalRank && !job.ShareGPUs {
		return gpuPlan{}, nil
	}
	p := gpuPlan{shared: job.ShareGPUs, ranks: procs}
	visible, isSet := os.LookupEnv("CUDA_VISIBLE_DEVICES")
	if isSet {
		p.devices = strings.FieldsFunc(visible, func(r rune) bool { return r == ',' || r == ' ' })
	}
	n := procs
	if job.ShareGPUs {
		var err error
		if n, err = countGPUs(); n == 0 {
			return p, fmt.Errorf("--share-gpus: %w", cmp.Or(err, errors.New("there is no GPU")))
		}
	}
	if !isSet {
		for i := range n {
			p.devices = append(p.devices, strconv.Itoa(i))
		}
	}
	if len(p.devices) < n {
		return p, fmt.Errorf("%d ranks need a GPU each, but CUDA_VISIBLE_DEVICES=%q; --share-gpus lets them share", procs, visible)
	}
	p.devices = p.devices[:min(n, procs)]
	return p, nil
}

// placeNearGPUs returns the CPUs of each rank under Job.NUMABinding.
func placeNearGPUs(job Job, procs int) ([][]int, error) {
	gpus, err := askCounter(gpuQuery{Buses: true})
	if err != nil {
		return nil, err
	}
	if gpus.N < procs && !job.ShareGPUs {
		return nil, fmt.Errorf("%d ranks need a GPU each, and there are %d", procs, gpus.N)
	}
	near, err := job.NUMABinding.Place(gpus.Buses)
	if err != nil {
		return nil, err
	}
	return slices.Repeat(near, procs)[:procs], nil
}

// notice tells the user what sharing changes. It is empty without sharing.
func (p gpuPlan) notice(host string) string {
	switch {
	case !p.shared:
		return ""
	case p.ranks == len(p.devices):
		return fmt.Sprintf("on %s, each rank has a GPU of its own. It sees only that one, and has LOCAL_RANK=0", host)
	}
	return fmt.Sprintf("on %s, %d ranks share %s, which is for testing and not for speed. Each sees one GPU, and has LOCAL_RANK=0",
		host, p.ranks, report.Count(len(p.devices), "GPU"))
}

// setVariables changes those of a rank.
func (p gpuPlan) setVariables(env map[string]string, localRank int, oneNode bool) {
	if p.devices == nil {
		return
	}
	env["LOCAL_RANK"] = "0"
	env["CUDA_VISIBLE_DEVICES"] = p.devices[localRank%len(p.devices)]
	if !p.shared {
		return
	}
	env["ALLSUM_SHARE_GPUS"] = "1" // for the wheel
	if p.ranks > len(p.devices) {
		// NCCL refuses two ranks on one GPU of one host, but not if they seem to be on different hosts.
		env["NCCL_HOSTID"] = "allsum-rank-" + env["RANK"]
		if oneNode && env["NCCL_SOCKET_IFNAME"] == "" {
			env["NCCL_SOCKET_IFNAME"] = "lo"
		}
	}
}
