package nccl

import (
	"regexp"
	"strings"
)

// Transports that more than one kind of line can give.
const (
	rdma    = "nccl/ib" // of any kind: InfiniBand, RoCE, EFA
	sockets = "nccl/socket"
)

// A logLine is what one line of NCCL's log tells. Its wording is no stable
// interface, so it is matched loosely, and most lines tell nothing.
type logLine struct {
	// These are about a connection being made.
	transport string
	plugin    string // the transport's other name, if a plug-in provides RDMA
	gpuDirect bool

	warning string
	more    string // a line without NCCL's prefix, which may continue a warning
	retry   string // a failure after which NCCL tries again
	banner  bool   // it gives NCCL's version

	network     string // that NCCL has chosen
	provider    string // that aws-ofi-nccl has chosen in libfabric
	noNVLS      bool
	nvlsFailure string
}

var (
	// connection matches, for example,
	//
	//	Channel 00/0 : 0[0] -> 1[1] via P2P/CUMEM
	//	Channel 01/0 : 0[0] -> 8[0] [send] via NET/IB/2/GDRDMA
	//	CollNet 00/0 : 0 [send] via COLLNET/SHARP/0/GDRDMA
	connection = regexp.MustCompile(`(?:\] -> \d+\[\w+\]|CollNet \S+ : \d+) (?:\[\w+\] )?via (P2P|SHM|COLLNET|direct shared memory|NET/([[:alnum:]][\w -]{0,31}))`)
	// rdmaPlugin matches the names of HPC-X's plug-in, of aws-ofi-nccl and of Google's gIB.
	// It leaves out UCX, which can run on TCP.
	rdmaPlugin = regexp.MustCompile(`^(nccl-rdma-plugin|(aws-)?libfabric|ofi$|gib$)`)
	provider   = regexp.MustCompile(`NET/OFI Selected [Pp]rovider is (\w+)`)
	sourceFile = regexp.MustCompile(`[\w/]+\.(?:cc|h):\d+`)
)

func parseLine(text string) logLine {
	text = strings.ToValidUTF8(text, "?")
	if prefix, warning, found := strings.Cut(text, " NCCL WARN "); found {
		warning = strings.TrimSpace(warning)
		// CUDA's words do not say what NCCL was doing.
		if source := sourceFile.FindString(prefix); source != "" && strings.HasPrefix(warning, "Cuda failure") {
			warning += " at " + source
		}
		return logLine{warning: warning}
	}
	if match := connection.FindStringSubmatch(text); match != nil {
		return parseConnection(match[1], match[2], strings.Contains(text, "/GDRDMA"))
	}
	if match := provider.FindStringSubmatch(text); match != nil {
		return logLine{provider: match[1]}
	}
	_, message, isInfo := strings.Cut(strings.TrimSpace(text), " NCCL INFO ")
	failure, _, retries := strings.Cut(message, ", retrying")
	network, isNetwork := strings.CutPrefix(message, "Using network ")
	switch {
	case strings.Contains(text, "CCL version "):
		return logLine{banner: true}
	case !isInfo:
		return logLine{more: strings.TrimSpace(text)}
	case retries:
		return logLine{retry: failure}
	case isNetwork:
		return logLine{network: network}
	case strings.HasPrefix(message, "NVLS comm "):
		return logLine{transport: "nccl/nvls"}
	case strings.HasPrefix(message, "NVLS multicast support is not available"):
		return logLine{noNVLS: true}
	case strings.Contains(message, "Proceeding without NVLS support"):
		return logLine{nvlsFailure: message}
	}
	return logLine{}
}

// parseConnection names a connection's transport. Network is empty unless kind is NET.
func parseConnection(kind, network string, gpuDirect bool) logLine {
	name := strings.Join(strings.Fields(strings.ToLower(network)), "-")
	switch {
	case strings.HasPrefix(kind, "direct"):
		return logLine{transport: "nccl/shm"}
	case name == "":
		return logLine{transport: "nccl/" + strings.ToLower(kind), gpuDirect: gpuDirect}
	case strings.HasPrefix(name, "ib"): // HPC-X's plug-in may be IBext_v8 and so on
		return logLine{transport: rdma, gpuDirect: gpuDirect}
	case gpuDirect || rdmaPlugin.MatchString(name):
		return logLine{transport: rdma, plugin: "nccl/" + name, gpuDirect: gpuDirect}
	}
	return logLine{transport: "nccl/" + name}
}
