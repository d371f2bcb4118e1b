package rules

import (
	"cmp"
	"slices"
	"strings"

	"github.com/allsum-go/allsum/cmd/allsum/internal/hostinfo"
	"github.com/allsum-go/allsum/cmd/allsum/internal/report"
)

const rdmaTurnedOff = "rdma.turned-off"

// Transport compares the transports that NCCL used with the RDMA ports that the
// hosts have, and names what keeps NCCL from using those. That is an error if
// required has "rdma". Used may be empty.
func Transport(hosts []report.Host, used, required []string) []report.Finding {
	sockets := slices.Contains(used, "nccl/socket")
	rdma := slices.Contains(used, "nccl/ib")
	// An unknown plug-in may use the ports in its own way.
	plugin := slices.ContainsFunc(used, func(name string) bool {
		kind, nccl := strings.CutPrefix(name, "nccl/")
		return nccl && !slices.Contains([]string{"p2p", "shm", "nvls", "collnet", "socket", "ib"}, kind)
	})
	var findings []report.Finding
	if sockets || !rdma && !plugin {
		needed := slices.Contains(required, "rdma")
		findings = socketFallbackCauses(hosts, sockets, needed)
		if len(findings) == 0 && sockets && len(hosts) > 1 && !slices.ContainsFunc(hosts, lacksPorts) {
			findings = rule{
				id: "rdma.unused", fatal: needed, summary: "NCCL took sockets, though RDMA ports are active",
				fix: "install ibverbs-providers if `ibv_devinfo` lists no port; for EFA, put aws-ofi-nccl on LD_LIBRARY_PATH; else read the NET/IB lines of NCCL_DEBUG=INFO",
			}.finding(nil, "every host has an active RDMA port, its device node and libibverbs, but NCCL sent data over sockets")
		}
	}
	return slices.Concat(findings, rdmaObstacles(hosts, rdma))
}

func lacksPorts(h report.Host) bool { return h.Facts == nil || len(h.Facts.ActivePorts()) == 0 }

// socketFallbackCauses names what makes NCCL fall back to sockets, which it does silently.
func socketFallbackCauses(hosts hostList, sockets, needed bool) []report.Finding {
	// cause judges the hosts that have active ports, and have not turned them off.
	cause := func(r rule, symptom func(h *hostinfo.Host) string) []report.Finding {
		r.fatal = needed
		return r.check(hosts, func(h *hostinfo.Host) string {
			active := h.ActivePorts()
			if len(active) == 0 || r.id != rdmaTurnedOff && h.RDMATurnedOff() != "" {
				return ""
			}
			text := symptom(h)
			return textIf(text != "", "%s is active%s, but %s, so NCCL takes sockets",
				active[0].Name(), textIf(len(active) > 1, " with %s", report.Count(len(active)-1, "more port")), text)
		})
	}
	var findings []report.Finding
	if needed && slices.ContainsFunc(hosts, func(h report.Host) bool { return h.Facts != nil && len(h.Facts.RDMA) > 0 }) {
		findings = rule{id: "rdma.no-port", fatal: true, summary: "no RDMA port is active", fix: portFix}.check(hosts, func(h *hostinfo.Host) string {
			states := describeEach(h.RDMA, func(p hostinfo.Port) string { return p.Name() + " is " + p.State })
			return textIf(!h.Skipped(hostinfo.PartRDMA) && len(h.ActivePorts()) == 0, "%s", cmp.Or(states, "there is no RDMA device"))
		})
	}
	return slices.Concat(findings,
		cause(rule{
			id: rdmaTurnedOff, summary: "a setting turns RDMA off",
			fix: "unset it, or correct it; it may come from /etc/nccl.conf or ~/.nccl.conf (rccl.conf with AMD's GPUs)",
		}, func(h *hostinfo.Host) string {
			return textIf(sockets || needed || len(h.GPUs) > 0, "%s", h.RDMATurnedOff())
		}),
		cause(rule{
			id: "rdma.no-device-node", summary: "RDMA's device node is not usable",
			fix: "in a container, `docker run --device /dev/infiniband`, or request the pod's RDMA resource; on a host, `modprobe ib_uverbs` and `chmod a+rw /dev/infiniband/uverbs*`",
		}, func(h *hostinfo.Host) string {
			// A container is often given only some of a host's devices.
			if len(usablePorts(h)) > 0 {
				return ""
			}
			p := h.ChosenPorts()[0]
			return p.NodePath() + " is " + p.NodeError
		}),
		cause(rule{
			id: "rdma.no-libibverbs", summary: "libibverbs is not usable",
			fix: "`apt install libibverbs1 ibverbs-providers`, or `dnf install libibverbs`, in the container if there is one",
		}, func(h *hostinfo.Host) string { return prefixed("libibverbs does not load: ", loaded(h.Verbs).Error) }),
	)
}

func usablePorts(h *hostinfo.Host) []hostinfo.Port {
	return slices.DeleteFunc(h.ChosenPorts(), func(p hostinfo.Port) bool { return p.NodeError != "" })
}
