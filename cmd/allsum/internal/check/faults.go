package check

import (
	"cmp"
	"errors"
	"slices"
	"strings"

	"github.com/allsum-go/allsum"
	"github.com/allsum-go/allsum/cmd/allsum/internal/report"
	"github.com/allsum-go/allsum/internal/job/fault"
	"github.com/allsum-go/allsum/internal/lists"
)

// The ids of findings, beside the fault.Reasons and those in package report.
// Programs rely on them, so none ever changes.
const (
	singleRank       = "job.single-rank"
	differentFlags   = "job.different-flags"
	launchFailed     = "job.launch"
	requireWorldSize = "require.world-size"
	requireHosts     = "require.hosts"
	requireGPUs      = "require.gpus"
	requireTransport = "require.transport"
	gpuFailed        = "gpu.failed"
	gpuIPCFailed     = "gpu.ipc-failed"
	gpuIdle          = "gpu.idle"
	gpuStub          = "gpu.stub"
)

// fixes says what to do about each finding.
var fixes = map[string]string{
	string(fault.MissingRank):     "start the missing ranks, with the same master address and port; if they were started, read their output",
	string(fault.DuplicateRank):   "give each process its own RANK, counted across all hosts, and end any ranks left from an earlier job",
	string(fault.SizeMismatch):    "give all ranks the same WORLD_SIZE or --world-size",
	string(fault.VersionMismatch): "run the same allsum on all hosts",
	string(fault.DeviceMismatch):  "give every rank a GPU, or none",
	string(fault.TokenMismatch):   "give all ranks the same ALLSUM_TOKEN",
	string(fault.PortInUse):       "end the program that holds the port, or give all ranks another --master-port",
	string(fault.NotAStore):       "end the program that holds the port, or give all ranks another --master-port",
	string(fault.Refused):         "start rank 0, and give all ranks, rank 0 too, its host's real address as --master-addr and the same --master-port",
	string(fault.Dropped):         "check that the master's host is up, and that no firewall drops TCP to the master port",
	string(fault.Unresolved):      "correct --master-addr, or give an IP address",
	string(fault.Died):            "read that rank's output, and on its host look for the OOM killer with `dmesg -T`",
	string(fault.Silent):          "on its host, see whether the process is stopped or swapping, and whether the network is up",
	string(fault.Left):            "run the same allsum with the same flags on all ranks",
	string(fault.Aborted):         "remove the cause that the message gives",
	string(fault.Canceled):        "run the check again, and let it finish",
	string(fault.Failed):          "remove the cause that the message gives, on that rank's host",
	string(fault.LinkBroken):      "allow TCP between all hosts on all ports, or choose another --interface",
	string(fault.Mismatch):        "run the same allsum with the same flags on all ranks",
	string(fault.Timeout):         "look at the ranks waited for; if there are none, check firewalls and MTUs between the hosts, or raise --timeout-seconds",
	string(fault.Deadlock):        "run the same allsum with the same flags on all ranks",
	report.GPUUnavailable:         "supply what is missing (--nccl-lib names NCCL's file), or test without GPUs by --backend cpu",
	report.WrongData:              "do not use these hosts; check their memory, and the error counters of their NICs and cables (`ethtool -S`)",
	gpuFailed:                     "run again with -v and NCCL_DEBUG=INFO, and on that host look for Xid errors with `dmesg -T`",
	gpuIPCFailed:                  "give each rank a GPU, or have them use NCCL: gpu.WithOnlyNCCL, or --backend nccl in allsum bench",
	gpuIdle:                       "give each rank a GPU of its own: check CUDA_VISIBLE_DEVICES, and the launcher's binding of GPUs",
	gpuStub:                       "take that directory off LD_LIBRARY_PATH",
	singleRank:                    "to test several ranks, start them as one job: under a launcher, or by --nproc-per-node, --hosts or --rank",
	differentFlags:                "give all ranks the same --backend, --tensor-elements, --links and --min-gbit",
	launchFailed:                  "remove the cause that the message gives",
	requireWorldSize:              "start all ranks as one job, with one master address and world size",
	requireHosts:                  "start ranks on all hosts as one job, with one master address",
	requireGPUs:                   "start a rank for each GPU, and check CUDA_VISIBLE_DEVICES",
	requireTransport:              "check that the hardware is there and that no setting turns it off; NCCL_DEBUG=INFO shows what NCCL chose",
}

// headlines has the words for each verdict, with % for its culprits.
var headlines = map[fault.Reason]string{
	fault.MissingRank: "% did not join", fault.DuplicateRank: "two processes claim %",
	fault.SizeMismatch: "the world size differs on %", fault.VersionMismatch: "allsum's version differs on %",
	fault.DeviceMismatch: "the use of a GPU differs on %", fault.PortInUse: "rank 0 cannot open the master port",
	fault.TokenMismatch: "ALLSUM_TOKEN differs from that of rank 0",
	fault.NotAStore:     "another program holds the master port", fault.Refused: "nothing listens at the master address",
	fault.Dropped: "the master address does not answer", fault.Unresolved: "the master's name does not resolve",
	fault.Died: "% died", fault.Silent: "% fell silent", fault.Left: "% left early", fault.Aborted: "% gave up",
	fault.Canceled: "interrupted", fault.Failed: "% failed", fault.Unavailable: "no usable GPU on %",
	fault.LinkBroken: "a link between two ranks failed", fault.Mismatch: "the calls differ on %",
	fault.Timeout: "timed out waiting for %", fault.Deadlock: "% wait for each other",
}

// failure makes a finding of the error that ended a check.
func (b *reportBuilder) failure(err error) {
	f, ok := errors.AsType[*fault.Fault](err)
	if !ok {
		b.find(string(fault.Failed), nil, "the check could not run", err.Error())
		return
	}
	b.verdict(f, "")
}

var errNoJoin = errors.New("could not join")

func (b *reportBuilder) verdict(f *fault.Fault, where string) {
	kind := f.Kind()
	if errors.Is(kind, allsum.ErrMismatch) && f.Reason != fault.Mismatch { // there has been no call
		kind = errNoJoin
	}
	message := fault.Sentence(kind, f.Text)
	if f.Call != "" && f.Call != "join" {
		where += "in " + f.Call + ": "
	}
	// All ranks of a check make the same calls, so a message that does not fit was damaged.
	if f.Reason == fault.Mismatch && b.agreed || strings.Contains(f.Text, errDamaged.Error()) {
		b.find(report.WrongData, nil, "wrong data: a message arrived damaged", where+f.Text)
		return
	}
	if f.Reason == fault.Aborted && f.Deadline { // the only deadline is the check's
		b.find(string(fault.Timeout), f.Culprits, "time ran out on "+lists.Ranks(f.Culprits), where+"--timeout-seconds passed while it was busy with its own work")
		b.Findings[len(b.Findings)-1].Fix = "raise --timeout-seconds, or lower --tensor-elements"
		return
	}
	b.find(string(f.Reason), f.Culprits, headline(f.Reason, f.Culprits), where+message)
}

func headline(reason fault.Reason, culprits []int) string {
	who := lists.Ranks(culprits)
	switch {
	case len(culprits) > 0:
	case reason == fault.Timeout:
		return "timed out"
	default:
		who = "some rank"
	}
	return strings.Replace(cmp.Or(headlines[reason], string(reason)), "%", who, 1)
}

// cutOff reports whether an error leaves it open that rank 0 knows nothing of it.
func cutOff(err error) bool {
	f, ok := errors.AsType[*fault.Fault](err)
	if !ok {
		return err != nil
	}
	switch f.Reason {
	case fault.Died, fault.Silent, fault.Timeout:
		return slices.Contains(f.Culprits, 0)
	default:
		return f.Alone
	}
}
