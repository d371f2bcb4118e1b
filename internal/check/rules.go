package check

import (
	"cmp"
	"fmt"
	"slices"
	"strings"

	"github.com/allsum-go/allsum/internal/fault"
	"github.com/allsum-go/allsum/internal/ranges"
	"github.com/allsum-go/allsum/internal/report"
)

func upTo(n int) []int {
	ranks := make([]int, n)
	for i := range ranks {
		ranks[i] = i
	}
	return ranks
}

// hosts judges the ranks' facts, and chooses the backend.
func (b *book) hosts(all []facts, hostOf []int) string {
	b.hostOf = hostOf
	var names []string
	hardware := false
	for rank, f := range all {
		if hostOf[rank] == len(b.Hosts) {
			name := cmp.Or(f.Host, "host")
			if slices.ContainsFunc(b.Hosts, func(h report.Host) bool { return h.Name == name }) {
				name = fmt.Sprintf("%s#%d", name, hostOf[rank]) // containers can share a name
			}
			b.Hosts, names = append(b.Hosts, report.Host{Name: name}), append(names, name)
		}
		host := &b.Hosts[hostOf[rank]]
		host.Ranks = append(host.Ranks, rank)
		b.Kernels, b.required = append(b.Kernels, f.Kernels), append(b.required, f.Options.Require)
		b.strict, hardware = b.strict || f.Options.Strict, hardware || f.Hardware != ""
	}
	b.Kernels = sorted(b.Kernels)
	b.agreed = b.sameSettings(all)

	needed := slices.ContainsFunc(b.required, func(r Requirements) bool { return r.GPUs > 0 })
	switch asked := all[0].Options.Backend; {
	case asked == NCCL || asked == Auto && (hardware || needed):
		b.Backend = NCCL
	case asked == CPU:
		b.Backend, b.stage(stageGPU).Detail = CPU, "not asked for: --backend cpu"
	default:
		b.Backend, b.stage(stageGPU).Detail = CPU, "no GPU on any host"
	}
	for _, r := range b.required {
		if r.WorldSize > 0 && r.WorldSize != len(all) {
			b.find(requireWorldSize, nil, fmt.Sprintf("the job has %s, not %d", report.Count(len(all), "rank"), r.WorldSize),
				fmt.Sprintf("--require-world-size %d, but the world size is %d", r.WorldSize, len(all)))
		}
		if len(b.Hosts) < r.Hosts {
			b.find(requireHosts, nil, fmt.Sprintf("the job has %s, not %d", report.Count(len(b.Hosts), "host"), r.Hosts),
				fmt.Sprintf("--require-hosts %d, but all ranks are on %s", r.Hosts, ranges.Names(names)))
		}
	}
	if len(all) == 1 {
		b.find(singleRank, nil, "one rank only: no data left this process", "the job has one rank, so no link was tested")
	}
	return ranges.Names(names)
}

func (b *book) sameSettings(all []facts) bool {
	settings, camps := fault.Camps(upTo(len(all)), func(i int) string {
		return fmt.Sprintf("--backend %s --tensor-elements %d", all[i].Options.Backend, all[i].Options.Elements)
	})
	if len(camps) == 1 {
		return true
	}
	var parts []string
	for i, camp := range camps[:min(len(camps), 4)] {
		parts = append(parts, settings[i]+" on "+ranges.Ranks(camp))
	}
	culprits, _ := fault.Minority(camps)
	b.find(differentFlags, culprits, "the ranks were given different flags", strings.Join(parts, "; "))
	return false
}

// data judges one test of the collectives.
func (b *book) data(all []outcome, where string) string {
	wrong, first := 0, -1
	var seers []int
	for rank, o := range all {
		b.Transports = append(b.Transports, o.Transports...)
		if len(o.Wrong) > 0 {
			wrong, seers = wrong+o.Elements, append(seers, rank)
			if first < 0 || o.Wrong[0].Case < all[first].Wrong[0].Case {
				first = rank
			}
		}
	}
	b.Transports = sorted(b.Transports)
	if first >= 0 {
		message := fmt.Sprintf("on rank %d, %s, %v; %s in all, on %s",
			first, where, all[first].Wrong[0], report.Count(wrong, "wrong element"), ranges.Ranks(seers))
		culprits, path := b.source(all)
		b.find(report.WrongData, culprits, "wrong data "+cmp.Or(path, "on "+ranges.Ranks(seers)), message)
	}
	return fmt.Sprintf("%d cases %s, %s", all[0].Cases, where, report.Count(wrong, "wrong element"))
}

// source tells where data went wrong, from the calls in which it passes no third
// rank: at the one rank or host that is on all bad paths, or between the two.
func (b *book) source(all []outcome) (culprits []int, where string) {
	var ranks, hosts []int // at an end of every bad path
	seen := false
	for to, o := range all {
		for _, from := range o.Senders {
			ends := []int{from, to}
			if !seen {
				ranks, hosts, seen = sorted(ends), b.hostsOf(ends), true
			}
			ranks = slices.DeleteFunc(ranks, func(r int) bool { return !slices.Contains(ends, r) })
			hosts = slices.DeleteFunc(hosts, func(h int) bool { return !slices.Contains(b.hostsOf(ends), h) })
		}
	}
	var names []string
	for _, host := range hosts {
		culprits, names = append(culprits, b.Hosts[host].Ranks...), append(names, b.Hosts[host].Name)
	}
	switch {
	case len(ranks) == 1:
		return ranks, "to or from " + ranges.Ranks(ranks)
	case len(hosts) == 2:
		return culprits, "between hosts " + strings.Join(names, " and ")
	case len(ranks) == 2:
		return ranks, fmt.Sprintf("between ranks %d and %d", ranks[0], ranks[1])
	case len(hosts) == 1:
		return culprits, "at host " + names[0]
	}
	return nil, ""
}

// troubles makes a finding of each thing that stopped some ranks' children.
func (b *book) troubles(all []gpuState, id, headline string) bool {
	texts, camps := fault.Camps(upTo(len(all)), func(i int) string { return all[i].Trouble })
	for i, camp := range camps {
		if texts[i] != "" {
			b.find(id, camp, headline+" on "+ranges.Ranks(camp), texts[i])
		}
	}
	return len(camps) > 1 || texts[0] != ""
}

// gpusOpened judges the GPUs, and reports whether all ranks have one.
func (b *book) gpusOpened(all []gpuState) bool {
	b.CUDADevices = all[0].Devices
	if b.troubles(all, report.GPUUnavailable, "no usable GPU") {
		return false
	}
	b.Backend = all[0].Info.Library
	distinct := func(ranks []int) int {
		var ids []string
		for _, rank := range ranks {
			ids = append(ids, fmt.Sprint(all[rank].Info.UUID, all[rank].Info.BusID))
		}
		return len(sorted(ids))
	}
	_, camps := fault.Camps(upTo(len(all)), func(i int) [4]string {
		info := all[i].Info
		return [4]string{info.Model, info.DriverVersion, info.LibraryPath, info.LibraryVersion}
	})
	for _, camp := range camps {
		info := all[camp[0]].Info
		b.GPUs = append(b.GPUs, report.GPU{
			Ranks: camp, Devices: distinct(camp), Model: info.Model,
			DriverVersion: info.DriverVersion, LibraryPath: info.LibraryPath, LibraryVersion: info.LibraryVersion,
		})
	}
	b.gpus = distinct(upTo(len(all)))
	for _, r := range b.required {
		if b.gpus < r.GPUs {
			b.find(requireGPUs, nil, fmt.Sprintf("the job has %s, not %d", report.Count(b.gpus, "GPU"), r.GPUs),
				fmt.Sprintf("--require-gpus %d, but the ranks use %d", r.GPUs, b.gpus))
		}
	}
	return true
}

// gpusTested judges the test on the GPUs.
func (b *book) gpusTested(all []gpuState) string {
	// A child that crashed or hung is the cause of the others' verdict.
	if b.troubles(all, gpuFailed, "the GPU test failed") {
		return "did not finish"
	}
	outcomes := make([]outcome, len(all))
	for rank, s := range all {
		if outcomes[rank] = s.Outcome; s.Verdict != nil {
			b.verdict(s.Verdict, "on the GPUs, ")
			return "did not finish"
		}
	}
	return b.data(outcomes, "on "+report.Count(b.gpus, "GPU"))
}
