package report

import (
	"strings"
	"testing"

	"github.com/allsum-go/allsum/cmd/allsum/internal/gpuhealth"
)

func underLoad(host string, tflops float64, findings ...string) GPUHealth {
	return GPUHealth{Host: host, Ranks: []int{int(host[0])}, Result: gpuhealth.Result{TFLOPS: tflops}, Findings: findings}
}

func TestBurnInKeepsAGPUsBadRound(t *testing.T) {
	var kept []GPUHealth
	for _, round := range [][]GPUHealth{
		{underLoad("a", 600), underLoad("b", 601)},
		{underLoad("a", 300, "gpu.slow"), underLoad("b", 602)},
		nil,
		{underLoad("a", 590, "gpu.wrong"), underLoad("b", 602)},
		{underLoad("a", 603), underLoad("b", 604)},
	} {
		kept = KeepWorst(kept, round)
	}
	if len(kept) != 2 || kept[0].TFLOPS != 300 || len(kept[0].Findings) != 2 || kept[1].TFLOPS != 604 {
		t.Errorf("got %+v", kept)
	}
}

func TestSlowGPUIsMendedOnlyIfItIsComparedAgain(t *testing.T) {
	f := Finding{ID: "gpu.slow", Hosts: []string{"a"}}
	before := &Report{GPUHealth: []GPUHealth{underLoad("a", 300, f.ID)}}
	alone := underLoad("a", 300)
	alone.NotTested = []string{"its speed"}
	for _, after := range []*Report{{}, {GPUHealth: []GPUHealth{alone}}} {
		if why := whyNotRetested(f, before, after); !strings.Contains(why, "did not test GPU 0 of a") {
			t.Errorf("after %+v: %q", after.GPUHealth, why)
		}
	}
	if why := whyNotRetested(f, before, &Report{GPUHealth: []GPUHealth{underLoad("a", 600)}}); why != "" {
		t.Error(why)
	}
}
