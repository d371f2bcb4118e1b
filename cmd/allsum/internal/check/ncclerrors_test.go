package check

import (
	"strings"
	"testing"

	"github.com/allsum-go/allsum/internal/job/fault"
)

func TestNCCLsErrorsNameCausesAndNotVictims(t *testing.T) {
	const (
		closed  = "NCCL: remote process exited: socketProgress: Connection closed by remote peer"
		refused = "NCCL: remote process exited: socketPollConnect: Connection refused"
		memlock = "ncclGroupEnd: unhandled system error: Call to ibv_reg_mr failed with error Cannot allocate memory"
		noRoute = "Call to ibv_modify_qp failed with 110 Connection timed out"
	)
	remote := fault.Fault{Reason: fault.LinkBroken, Code: fault.CodeNCCLRemote}
	timeout := fault.Fault{Reason: fault.Timeout}
	for name, c := range map[string]struct {
		verdict       fault.Fault
		errors        [4]string
		finding, says string
	}{
		"a victim was first":       {remote, [4]string{closed, noRoute, memlock}, "nccl.failed[2][b]", "ulimit -l"},
		"nothing listens":          {remote, [4]string{refused}, "nccl.failed[][]", "NCCL_SOCKET_IFNAME"},
		"retries outlast the test": {timeout, [4]string{1: noRoute}, "nccl.failed[][]", "NCCL_IB_GID_INDEX"},
		"a retry of unknown cause": {timeout, [4]string{1: refused}, "call.timeout[][]", "on rank 1, " + refused},
		"another fault was first":  {fault.Fault{Reason: fault.Failed, Culprits: []int{3}}, [4]string{noRoute}, "rank.failed[3][b]", ""},
	} {
		t.Run(name, func(t *testing.T) {
			b, all := onGPUs(Requirements{})
			b.judgeGPUsOpened(all)
			for rank := range all {
				all[rank].Verdict = &c.verdict
				all[rank].NCCL.Error = c.errors[rank]
			}
			b.judgeGPUTest(all)
			wantReport(t, b.finish(0), 1, c.finding)
			if f := b.Findings[0]; !strings.Contains(f.Message+f.Fix, c.says) {
				t.Errorf("got %+v, want %q", f, c.says)
			}
		})
	}
}
