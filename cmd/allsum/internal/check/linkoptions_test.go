package check

import (
	"strings"
	"testing"
)

func TestParseFloors(t *testing.T) {
	for text, want := range map[string]Floors{"20": {Each: 20}, "nccl=300,rdma=9": {NCCL: 300, RDMA: 9}, "TCP = 2.5, rccl=300": {TCP: 2.5, NCCL: 300}} {
		if got, err := ParseFloors(text); got != want || err != nil {
			t.Errorf("ParseFloors(%q) = %+v, %v", text, got, err)
		}
	}
	for text, want := range map[string]string{
		"": "above 0", "tcp=": "above 0", "tcp=Inf": "above 0", "20,nccl=300": `"20" is not`, "tcp=1,tcp=2": "two floors", "ib=300": "not tcp, rdma or nccl",
	} {
		if _, err := ParseFloors(text); err == nil || !strings.Contains(err.Error(), want) {
			t.Errorf("ParseFloors(%q): %v, want %q", text, err, want)
		}
	}
}

func FuzzParseFloors(f *testing.F) {
	f.Add("tcp=20,rdma=1,nccl=3e2")
	f.Fuzz(func(t *testing.T, text string) {
		floors, err := ParseFloors(text)
		if err != nil {
			return
		}
		if again, err := ParseFloors(floors.String()); again != floors || err != nil {
			t.Errorf("%q reads as %+v, and then as %+v, %v", text, floors, again, err)
		}
	})
}

func TestEachTransportHasItsFloor(t *testing.T) {
	wantReport(t, simulateLinks(t, 3, Links{Measure: true, MinGbit: Floors{TCP: fullGbit / 2, NCCL: 300}}, allAt(fullGbit)), 0)
	wantReport(t, simulateLinks(t, 3, Links{Measure: true, MinGbit: Floors{TCP: 2 * fullGbit}}, allAt(fullGbit)), 1, "link.min-gbit[][]")

	// One floor for both is more than TCP can carry on a fast fabric.
	wantPhrases(t, simulateLinks(t, 3, Links{Measure: true, MinGbit: Floors{Each: 300}}, allAt(fullGbit)), "--min-gbit nccl=300")
}

func TestFloorForNCCLNeedsGPUs(t *testing.T) {
	b := judged(func(_ int, setup *rankSetup) { setup.Options.Links = Links{Measure: true, MinGbit: Floors{NCCL: 300}} }, 0, 1)
	wantReport(t, b.finish(0), 1, "require.gpus[][]")
}
