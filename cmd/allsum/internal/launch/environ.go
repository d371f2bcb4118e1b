package launch

import (
	"fmt"
	"maps"
	"os"
	"slices"
	"strconv"
	"strings"
)

// environ returns a rank's variables: the agent's own, and torchrun's on top.
func (n *node) environ(s start, localRank int, errorFile string) []string {
	env := map[string]string{"TORCH_NCCL_ASYNC_ERROR_HANDLING": "1"}
	if n.plan.procs > 1 {
		env["OMP_NUM_THREADS"] = "1"
	}
	for _, entry := range os.Environ() {
		name, value, _ := strings.Cut(entry, "=")
		env[name] = value
	}
	var signals []string
	for _, sig := range n.Job.Signals {
		signals = append(signals, signalName(sig))
	}
	rank, size := strconv.Itoa(s.FirstRank+localRank), strconv.Itoa(s.Size)
	maps.Copy(env, map[string]string{
		"RANK":                           rank,
		"WORLD_SIZE":                     size,
		"LOCAL_RANK":                     strconv.Itoa(localRank),
		"LOCAL_WORLD_SIZE":               strconv.Itoa(n.plan.procs),
		"GROUP_RANK":                     strconv.Itoa(s.Node),
		"GROUP_WORLD_SIZE":               strconv.Itoa(n.Job.Nodes),
		"ROLE_NAME":                      n.Job.Role,
		"ROLE_RANK":                      rank,
		"ROLE_WORLD_SIZE":                size,
		"MASTER_ADDR":                    s.MasterAddr,
		"MASTER_PORT":                    strconv.Itoa(n.Job.MasterPort),
		"TORCHELASTIC_USE_AGENT_STORE":   "True",
		"TORCHELASTIC_RESTART_COUNT":     strconv.Itoa(s.Attempt),
		"TORCHELASTIC_MAX_RESTARTS":      strconv.Itoa(n.Job.MaxRestarts),
		"TORCHELASTIC_RUN_ID":            n.Job.ID,
		"TORCHELASTIC_ERROR_FILE":        errorFile,
		"TORCHELASTIC_SIGNALS_TO_HANDLE": strings.Join(signals, ","),
		"ALLSUM_RUN":                     "1",
	})
	if n.Job.VirtualLocalRank {
		env["LOCAL_RANK"] = "0"
		env["CUDA_VISIBLE_DEVICES"] = n.plan.devices[localRank]
	}
	entries := make([]string, 0, len(env))
	for name, value := range env {
		entries = append(entries, name+"="+value)
	}
	slices.Sort(entries)
	return entries
}

// oneDeviceEach returns a value of CUDA_VISIBLE_DEVICES for each local rank.
func oneDeviceEach(procs int) ([]string, error) {
	var devices []string
	visible, ok := os.LookupEnv("CUDA_VISIBLE_DEVICES")
	if !ok {
		for i := range procs {
			devices = append(devices, strconv.Itoa(i))
		}
		return devices, nil
	}
	devices = strings.FieldsFunc(visible, func(r rune) bool { return r == ',' || r == ' ' })
	if len(devices) < procs {
		return nil, fmt.Errorf("%d ranks need a GPU each, but CUDA_VISIBLE_DEVICES=%q", procs, visible)
	}
	return devices, nil
}
