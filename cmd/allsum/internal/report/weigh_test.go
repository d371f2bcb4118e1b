package report

import (
	"bytes"
	"encoding/json"
	"fmt"
	"reflect"
	"runtime"
	"strings"
	"testing"
)

const savedHead = `{"schema":1,"status":"passed","stages":[],`

// repeated returns a report with an item n times, in which # is its number.
func repeated(before, item, after string, n int) []byte {
	var b bytes.Buffer
	b.WriteString(savedHead + before)
	for i := range n {
		b.WriteString(strings.ReplaceAll(item, "#", fmt.Sprint(i)) + ",")
	}
	return append(b.Bytes()[:b.Len()-1], after+"}"...)
}

func heap() (live, ever int) {
	var m runtime.MemStats
	runtime.GC()
	runtime.GC() // which empties the pools
	runtime.ReadMemStats(&m)
	return int(m.HeapAlloc), int(m.TotalAlloc)
}

// decoded keeps reports alive. The runtime frees the zones of addresses some
// collections late, which would count against the next report that is measured.
var decoded []*Report

func TestWeightCoversWhatIsKept(t *testing.T) {
	const n, inFacts = 20_000, `"hosts":[{"facts":{`
	for name, data := range map[string][]byte{
		"a real one":       []byte(render(t, withGPUs(cluster(256, 8)).WriteJSON)),
		"findings":         repeated(`"findings":[`, `{}`, `]`, n),
		"the wrong type":   repeated(`"findings":[`, `0`, `]`, n),
		"a disguised key":  repeated(`"F\u0049NDINGſ":[`, `null`, `]`, n),
		"pointers":         repeated(`"hosts":[`, `{"facts":{"nvml":{},"nccl":{},"limits":{"open_files":1}}}`, `]`, n),
		"short lists":      repeated(`"hosts":[`, `{"facts":{"gpus":[{},{},{},{},{}]}}`, `]`, n),
		"a long list":      repeated(inFacts+`"gpus":[`, `{}`, `]}}]`, n),
		"small maps":       repeated(inFacts+`"error_counters":{`, `"#":{"a":1}`, `}}}]`, n),
		"a large map":      repeated(inFacts+`"settings":{`, `"#":"#"`, `}}}]`, n),
		"zones":            repeated(inFacts+`"routes":[`, `{"via":"::1%#"}`, `]}}]`, n),
		"bytes of no rune": repeated(`"not_tested":[`, `"`+strings.Repeat("\xff", 43)+`"`, `]`, n),
	} {
		weight, r := weigh(data, reflect.TypeFor[Report]()), new(Report)
		before, _ := heap()
		_ = Decode(Saved{data: data}, r) // one of the wrong type fills it too
		after, _ := heap()
		if kept := after - before; kept > weight.bytes*9/8+64<<10 || kept < weight.bytes/8 { // the allocator rounds up by an eighth
			t.Errorf("%s: weighed at %d bytes, and keeps %d", name, weight.bytes, kept)
		}
		decoded = append(decoded, r)
		runtime.KeepAlive(data)
	}
}

func TestHeavyReportIsRefusedUndecoded(t *testing.T) {
	for want, data := range map[string][]byte{
		"would take 275 MiB of memory, and the limit is 192 MiB": []byte(savedHead + `"findings":[` + strings.Repeat("{},", 2_000_000) + `{}]}`),
		"a value of 4194306 bytes, and the limit is 4 MiB":       []byte(savedHead + `"summary":"` + strings.Repeat("x", maxText) + `"}`),
	} {
		_, before := heap()
		_, err := parse(data)
		if _, after := heap(); err == nil || !strings.Contains(err.Error(), want) || after-before > len(data)+1<<20 {
			t.Errorf("got %v after taking %d bytes, want %s", err, after-before, want)
		}
	}
}

func TestReportOfNoCheckIsRefused(t *testing.T) {
	long := strings.Repeat("x", 600)
	for want, data := range map[string][]byte{
		"65537 hosts, and the limit is 65536": repeated(`"hosts":[`, `{}`, `]`, mostHosts+1),
		"65537 findings":                      repeated(`"findings":[`, `{}`, `]`, mostListed+1),
		"65 stages":                           repeated(`"stages":[`, `{}`, `]`, mostItems+1),
		"9 kinds of link or more":             repeated(`"links":[`, `{"over":"#"}`, `]`, 20),
		`two hosts are named "a"`:             repeated(`"hosts":[`, `{"name":"a"}`, `]`, 2),
		"limit of 512 bytes":                  repeated(`"hosts":[`, `{"name":"`+long+`"}`, `]`, 1),
		"limit of 64 bytes":                   repeated(`"findings":[`, `{"id":"`+long+`"}`, `]`, 1),
	} {
		if _, err := parse(data); err == nil || !strings.Contains(err.Error(), want) {
			t.Errorf("got %v, want %s", err, want)
		}
	}
}

// The largest jobs have 16,384 ranks. A part of one must weigh under its share.
func TestLargestJobIsWithinTheLimits(t *testing.T) {
	const parts = 64
	single := cluster(16384/parts, 2*14) // its links over TCP and NCCL
	for i := range single.Hosts {
		single.Hosts[i].Facts.GPUs = single.Hosts[i].Facts.GPUs[:4] // as much as one, with its port and more routes
	}
	for _, r := range []*Report{single, withGPUs(cluster(2048/parts, 2*11))} {
		data := []byte(render(t, r.WriteJSON))
		if size, weight := parts*len(data), parts*weigh(data, reflect.TypeFor[Report]()).bytes; size > MaxBytes*3/4 || weight > maxDecoded*3/4 {
			t.Errorf("%d hosts take %d MiB, and weigh %d", parts*len(r.Hosts), size>>20, weight>>20)
		}
	}
}

// The scale must find each list that encoding/json does.
func FuzzWeigh(f *testing.F) {
	f.Add([]byte(`{"LINKS" : [ {"gpus":[1,2]} , null,1e3 ],"x":{"links":["\"]"]},"hosts":[{"facts":{"settings":{"a":"b"}}}],"\u0073tages":[true]}`))
	f.Fuzz(func(t *testing.T, data []byte) {
		if !json.Valid(data) || bytes.TrimSpace(data)[0] != '{' {
			return
		}
		var r Report
		_ = json.Unmarshal(data, &r) // what fits is kept
		s := weigh(data, reflect.TypeFor[Report]())
		if len(r.Links) > s.lists["Links"] || len(r.Hosts) > s.lists["Hosts"] || len(r.Stages) > s.lists["Stages"] || len(bytes.TrimSpace(data[s.at:])) > 0 {
			t.Errorf("it found %v, and stopped at %d", s.lists, s.at)
		}
		s.makeRoom(reflect.ValueOf(new(Report)).Elem())
	})
}
