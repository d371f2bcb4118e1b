package check

import (
	"strings"
	"testing"
	"time"

	"github.com/allsum-go/allsum/cmd/allsum/internal/report"
	"github.com/allsum-go/allsum/cmd/allsum/internal/watch/causes"
	"github.com/allsum-go/allsum/internal/backend/gpu/nccl"
	"github.com/allsum-go/allsum/internal/job/fault"
)

func TestFallbackGetsTimeToStart(t *testing.T) {
	for _, c := range []struct{ left, startup, want time.Duration }{{50, 2, 10}, {50, 10, 22}, {70, 55, 70}, {50, 55, 0}, {0, 0, 0}} {
		if got := fallbackTime(c.left*time.Second, 5, c.startup*time.Second); got != c.want*time.Second {
			t.Errorf("with %d s left and a start of %d s, got %v, want %d s", c.left, c.startup, got, c.want)
		}
	}
}

func TestOnlyPartsInUseAreTurnedOff(t *testing.T) {
	hang := gpuResult{Verdict: &fault.Fault{Reason: fault.Timeout}}
	consumer := hang
	consumer.NCCL = nccl.Notes{NoNVLS: true, Network: "Socket"}
	if got := chooseFallbacks([]gpuResult{consumer}, causes.Cause{}); len(got) != 3 || got[0].settings != "NCCL_P2P_DISABLE=1" {
		t.Errorf("without NVLS and RDMA, got %+v", got)
	}
	if got := chooseFallbacks([]gpuResult{consumer, hang}, causes.Cause{}); got[0].settings != "NCCL_NVLS_ENABLE=0" {
		t.Errorf("with an NVSwitch, got %+v", got)
	}
}

func TestSettingThatRanOutOfTimeIsNotCleared(t *testing.T) {
	trials := fallbackTrials{passed: &fallbacks[len(fallbacks)-1], failed: []string{"A=1"}, unfinished: []string{"B=1"}}
	var f report.Finding
	trials.explain(&f, causes.Cause{})
	if !strings.Contains(f.Message, "also fails with A=1; these settings were not tested to the end, because time ran out: B=1") {
		t.Errorf("got %+v", f)
	}
}

func TestSettingThatFailedIsNotAdvised(t *testing.T) {
	cause := causes.Cause{Fix: "repair it", Avoid: "A=1"}
	f := report.Finding{Fix: cause.Advice()}
	fallbackTrials{failed: []string{cause.Avoid}}.explain(&f, cause)
	if f.Fix != cause.Fix {
		t.Errorf("got %+v", f)
	}
}

func TestPassWithoutARerunIsNotConfirmed(t *testing.T) {
	for rerun, doubted := range map[rerunOutcome]bool{rerunUnfinished: true, rerunFailed: false} {
		var f report.Finding
		fallbackTrials{passed: &fallbacks[0], rerun: rerun}.explain(&f, causes.Cause{})
		if strings.Contains(f.Message, "not confirmed") != doubted || !strings.Contains(f.Fix, "export "+fallbacks[0].settings) {
			t.Errorf("got %+v", f)
		}
	}
}
