package nccl

import (
	"regexp"
	"strings"
)

// A logLine is what one line of NCCL's log tells. Its wording is no stable
// interface, so it is matched loosely, and most lines tell nothing.
type logLine struct {
	transport string // of a connection being made
	warning   string
	banner    bool // it gives NCCL's version
}

// connection matches, for example,
//
//	Channel 00/0 : 0[0] -> 1[1] via P2P/CUMEM
//	Channel 01/0 : 0[0] -> 8[0] [send] via NET/IB/2/GDRDMA
var connection = regexp.MustCompile(`\] -> \d+\[\w+\] (?:\[\w+\] )?via (P2P|SHM|COLLNET|direct shared memory|NET/([[:alnum:]][\w -]{0,31}))`)

func parseLine(text string) logLine {
	if _, warning, found := strings.Cut(text, " NCCL WARN "); found {
		return logLine{warning: strings.TrimSpace(strings.ToValidUTF8(warning, "?"))}
	}
	if strings.Contains(text, "NCCL INFO NVLS comm ") {
		return logLine{transport: "nccl/nvls"}
	}
	match := connection.FindStringSubmatch(text)
	if match == nil {
		return logLine{banner: strings.Contains(text, "CCL version ")}
	}
	kind, network := strings.ToLower(match[1]), strings.ToLower(match[2])
	switch {
	case strings.HasPrefix(network, "ib"): // NVIDIA's plug-in is IBext_v8 and so on
		kind = "ib"
	case network != "":
		kind = strings.Join(strings.Fields(network), "-")
	case strings.HasPrefix(kind, "direct"):
		kind = "shm"
	}
	return logLine{transport: "nccl/" + kind}
}
