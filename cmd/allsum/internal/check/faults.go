package check

import (
	"cmp"
	"errors"
	"strings"

	"github.com/allsum-go/allsum"
	"github.com/allsum-go/allsum/cmd/allsum/internal/watch/causes"
	"github.com/allsum-go/allsum/internal/job/fault"
	"github.com/allsum-go/allsum/internal/lists"
)

// Fixes that several reasons share.
const (
	freeThePort = "end the program that holds the port, or give all ranks another --master-port"
	runTheSame  = "run the same allsum with the same flags on all ranks"
)

// faultTexts has the words of the finding for each reason of a verdict. In a
// headline, % stands for the culprits.
var faultTexts = map[fault.Reason]struct{ headline, fix string }{
	fault.MissingRank:     {"% did not join", "start the missing ranks, with the same master address and port; if they were started, read their output"},
	fault.DuplicateRank:   {"two processes claim %", "give each process its own RANK, counted across all hosts, and end any ranks left from an earlier job"},
	fault.SizeMismatch:    {"the world size differs on %", "give all ranks the same WORLD_SIZE or --world-size"},
	fault.VersionMismatch: {"allsum's version differs on %", "run the same allsum on all hosts"},
	fault.DeviceMismatch:  {"the use of a GPU differs on %", "give every rank a GPU, or none"},
	fault.TokenMismatch:   {"ALLSUM_TOKEN differs from that of rank 0", "give all ranks the same ALLSUM_TOKEN"},
	fault.PortInUse:       {"rank 0 cannot open the master port", freeThePort},
	fault.NotAStore:       {"another program holds the master port", freeThePort},
	fault.Refused: {
		"nothing listens at the master address",
		"start rank 0, and give all ranks, rank 0 too, its host's real address as --master-addr and the same --master-port",
	},
	fault.Dropped:     {"the master address does not answer", "check that the master's host is up, and that no firewall drops TCP to the master port"},
	fault.Unresolved:  {"the master's name does not resolve", "correct --master-addr, or give an IP address"},
	fault.Died:        {"% died", "read that rank's output, and on its host look for the OOM killer with `dmesg -T`"},
	fault.Silent:      {"% fell silent", "on its host, see whether the process is stopped or swapping, and whether the network is up"},
	fault.Left:        {"% left early", runTheSame},
	fault.Aborted:     {"% gave up", "remove the cause that the message gives"},
	fault.Canceled:    {"interrupted", "run the check again, and let it finish"},
	fault.Failed:      {"% failed", "remove the cause that the message gives, on that rank's host"},
	fault.Unavailable: {"no usable GPU on %", gpuUnavailable.fix},
	fault.LinkBroken:  {"a link between two ranks failed", "allow TCP between all hosts on all ports, or choose another --interface"},
	fault.Mismatch:    {"the calls differ on %", runTheSame + "; if they already do, run the check again to see whether it repeats"},
	fault.Timeout: {
		"timed out waiting for %",
		"look at the ranks waited for; if there are none, check firewalls and MTUs between the hosts, or raise --timeout-seconds",
	},
	fault.Deadlock: {"% wait for each other", runTheSame},
}

// outOfTime is the finding for a rank that waited for nobody when the time ran out.
var outOfTime = findingKind{id: string(fault.Timeout), fix: "raise --timeout-seconds, or lower --tensor-elements"}

// addFault adds the finding for a fault, whether it is from a rank or from a launcher.
// The fault's own Fix replaces the usual one. Its Hosts are used unless the report
// knows the culprits' hosts, since the names in a report are made unique.
func (b *reportBuilder) addFault(f *fault.Fault, message string) {
	kind := findingKind{id: string(f.Reason), fix: cmp.Or(f.Fix, knownFix(f.Text), faultTexts[f.Reason].fix)}
	finding := kind.finding(faultHeadline(f), message)
	finding.Hosts = f.Hosts
	b.add(finding, f.Culprits...)
}

// knownFix returns the fix for an error of NCCL or the GPU that a text quotes, or "".
// It leaves out errors that only point to other ranks, since a verdict names those.
func knownFix(text string) string {
	cause, known := causes.Of(text)
	if !known || cause.Kind != causes.Own && cause.Kind != causes.Network {
		return ""
	}
	return cause.Meaning + ": " + cause.Advice()
}

// faultHeadline says in a few words what a fault is, and whose.
func faultHeadline(f *fault.Fault) string {
	who := "some rank"
	switch {
	case len(f.Culprits) > 0:
		who = lists.Ranks(f.Culprits)
	case len(f.Hosts) > 0:
		who = lists.Names(f.Hosts)
	case f.Reason == fault.Timeout:
		return "timed out"
	}
	return strings.Replace(cmp.Or(faultTexts[f.Reason].headline, string(f.Reason)), "%", who, 1)
}

// failure adds the finding for the error that ended a rank's check.
func (b *reportBuilder) failure(err error) {
	if f, ok := errors.AsType[*fault.Fault](err); ok {
		b.verdict(f, "")
		return
	}
	kind := findingKind{id: string(fault.Failed), fix: faultTexts[fault.Failed].fix}
	var culprits []int
	if e, ok := errors.AsType[*allsum.Error](err); ok {
		culprits = e.Culprits
	}
	b.add(kind.finding("the check could not run", err.Error()), culprits...)
}

// verdict adds the finding for the verdict of a group of the check's ranks. Some
// verdicts mean more in a check than in another program. The message starts with prefix.
func (b *reportBuilder) verdict(f *fault.Fault, prefix string) {
	if f.Call != "" && f.Call != "join" {
		prefix += "in " + f.Call + ": "
	}
	// A verdict keeps this code only if the ranks' flight records show no difference.
	// Any other mismatch is a disagreement, and says nothing about the hardware.
	damagedHeader := f.Code == fault.CodeDigest && b.sameFlags
	switch {
	case damagedHeader || f.Code == fault.CodeDamaged:
		b.add(wrongData.finding("wrong data: a message arrived damaged", prefix+f.Text))
	case f.Reason == fault.Aborted && f.Deadline: // the only deadline is that of the check
		const message = "--timeout-seconds passed while it was busy with its own work"
		b.add(outOfTime.finding("time ran out on "+lists.Ranks(f.Culprits), prefix+message), f.Culprits...)
	case errors.Is(f.Kind(), allsum.ErrMismatch) && f.Reason != fault.Mismatch:
		// The ranks disagree before any call. "Could not join" says more than "ranks disagree".
		b.addFault(f, prefix+f.SentenceFor(errors.New("could not join")))
	default:
		b.addFault(f, prefix+f.Sentence())
	}
}
