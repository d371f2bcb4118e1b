package nccl

import (
	"regexp"
	"strings"
	"testing"
	"unicode/utf8"
)

const (
	info = "node1:4242:4250 [0] NCCL INFO "
	send = info + "Channel 00/0 : 0[0] -> 8[0] [send] via NET/"
)

var logLines = map[string]logLine{
	info + "Channel 00/0 : 0[0] -> 1[1] via P2P/CUMEM/read":                {transport: "nccl/p2p"},
	info + "Channel 03/0 : 0[c1000] -> 1[c5000] via P2P/direct pointer":    {transport: "nccl/p2p"},
	info + "Channel 00 : 0[0] -> 1[1] via SHM/direct/direct":               {transport: "nccl/shm"},
	info + "Channel 00 : 0[1b000] -> 1[1c000] via direct shared memory":    {transport: "nccl/shm"},
	info + "Channel 01/1 : 1[0] -> 0[0] [receive] via NET/Socket/0/Shared": {transport: "nccl/socket"},
	send + "IB/0":                       {transport: "nccl/ib"},
	send + "IB/2(3)/GDRDMA(PCI)/Shared": {transport: "nccl/ib", gpuDirect: true},
	send + "IBext_v8/0/GDRDMA":          {transport: "nccl/ib", gpuDirect: true},
	send + "NCCL RDMA Plugin v10/1":     {transport: "nccl/ib", plugin: "nccl/nccl-rdma-plugin-v10"},
	send + "UCX-RMA/0":                  {transport: "nccl/ucx-rma"}, // it may run on TCP
	send + "UCX/0/GDRDMA":               {transport: "nccl/ib", plugin: "nccl/ucx", gpuDirect: true},
	send + "AWS Libfabric/0/GDRDMA":     {transport: "nccl/ib", plugin: "nccl/aws-libfabric", gpuDirect: true},
	send + "OFI/0":                      {transport: "nccl/ib", plugin: "nccl/ofi"},
	send + "gIB/0":                      {transport: "nccl/ib", plugin: "nccl/gib"},
	send + "GPUDirectTCPX_v7/0/GDRDMA":  {transport: "nccl/ib", plugin: "nccl/gpudirecttcpx_v7", gpuDirect: true},
	send + "FastSocket/0":               {transport: "nccl/fastsocket"},
	info + "CollNet 00/0 : 0 [send] via COLLNET/SHARP/0/GDRDMA":                 {transport: "nccl/collnet", gpuDirect: true},
	info + "Channel 00/0 : 0[c000] -> 1[22000] via P2P/IPC comm 0x5a nRanks 08": {transport: "nccl/p2p"},
	info + "NVLS comm 0x55d0 headRank 0 nHeads 8 buffSize 1048576":              {transport: "nccl/nvls"},
	info + "NCCL version 2.28.9+cuda13.0":                                       {banner: true},

	// These say what NCCL could use, not what it does.
	info + "Using network IB":                              {network: "IB"},
	info + "NET/IB : Using [0]mlx5_0:1/IB [RO]":            {},
	info + "NVLS multicast support is available on dev 0":  {},
	info + "Bootstrap: Using eth0:10.0.0.1<0> via NET/IB/": {},

	"[2026-01-02 03:04:05] node1:4242:4250 [0] init.cc:737 NCCL WARN Duplicate GPU detected\n": {warning: "Duplicate GPU detected"},
	"node1:4242:4250 [0] transport/nvls.cc:254 NCCL WARN Cuda failure 1 'x'\n":                 {warning: "Cuda failure 1 'x' at transport/nvls.cc:254"},
}

func TestParseLine(t *testing.T) {
	for text, want := range logLines {
		if got := parseLine(text); got != want {
			t.Errorf("parseLine(%q) = %+v, want %+v", text, got, want)
		}
	}
}

// A transport's name goes into reports as it is, so no line may make it odd.
func FuzzParseLine(f *testing.F) {
	for text := range logLines {
		f.Add(text)
	}
	name := regexp.MustCompile(`^(nccl/[a-z0-9][a-z0-9_-]{0,31})?$`)
	f.Fuzz(func(t *testing.T, text string) {
		line := parseLine(text)
		if !name.MatchString(line.transport) || !name.MatchString(line.plugin) {
			t.Errorf("transport %q, plug-in %q", line.transport, line.plugin)
		}
		if !utf8.ValidString(line.warning) || line.warning != "" && !strings.Contains(text, "NCCL WARN") {
			t.Errorf("warning %q", line.warning)
		}
	})
}
