package hostfile

import (
	"fmt"
	"slices"
	"strings"
	"testing"
)

func show(hosts []Host) string {
	var items []string
	for _, h := range hosts {
		item := fmt.Sprintf("%s/%d", h.Name, h.Slots)
		if h.Port != 0 {
			item += fmt.Sprint("/", h.Port)
		}
		items = append(items, item)
	}
	return strings.Join(items, " ")
}

var goodFiles = map[string]string{
	"a slots=4 max_slots=8\nb\tSlots = 2 # spare\n\n# c\nd": "a/4 b/2 d/0",
	"a:4\r\nb: 2\r\n":                       "a/4 b/2",
	"\ufeffa\rb\r\ufeffc\n":                 "a/0 b/0 c/0",
	"\xff\xfea\x00:\x002\x00\r\x00\n\x00":   "a/2",
	"\xfe\xff\x00a\x00:\x002":               "a/2",
	"a\na\nb\na\n":                          "a/3 b/0",
	"a 4\nb\u00a0slots=2\n":                 "a/4 b/2",
	"gpu[08-09,12] slots=8\nx, y":           "gpu08/8 gpu09/8 gpu12/8 x/0 y/0",
	"me@a:2\nb user=you\n10.77.0.1:3":       "me@a/2 you@b/0 10.77.0.1/3",
	"fd00::1\n[fd00::2]:4\nfd00::3 slots=2": "fd00::1/0 fd00::2/4 fd00::3/2",
	"fd00:: slots=2\n":                      "fd00::/2",

	"b slots=1 port=2222\nb port=23\nb port=23":                "b/1/2222 b/2/23",
	"login slots=0\na max-slots=4\nb:2 cpu_max=4 user-name=me": "a/0 me@b/2",
	"// a /*\nb /* c\nd */\ne # /*\nf /**/ slots=2":            "b/0 e/0 f/2",
	"a:4 binding=user:0,1,2,3":                                 "a/4",
	"a*4,b\nc[1-2]*2":                                          "a/4 b/0 c1/2 c2/2",
}

var badFiles = map[string]string{
	"":                               "no host",
	"# a\n\n":                        "no host",
	"a\nb slots=x":                   `line 2: "x"`,
	"a slots=0":                      "no host",
	"a\n/* b\nc":                     `line 2: "/*"`,
	"/*\n*/\na*0":                    `line 3: "a*0"`,
	"a slots=2 slots=3":              `"slots=3"`,
	"a:2 slots=3":                    `"a:2"`,
	"a:29500":                        `"29500"`,
	"a port=65536":                   `"65536"`,
	"a gpus=8":                       `"gpus=8"`,
	"10.77.0.1 a":                    `"a" after the host`,
	"a,4":                            `"4" is not a host name`,
	"a[1-":                           `"a[1-"`,
	"-v":                             `"-v"`,
	"-l@a":                           `"-l"`,
	"a;b":                            `"a;b"`,
	"$(id)":                          `"$(id)"`,
	"a:4096\na":                      "more than 4096",
	"a[1-70000]":                     "more than 65536 hosts",
	"a[1-99999999999]":               "line 1",
	strings.Repeat("\n", maxBytes+1): "longer than",
}

func TestParse(t *testing.T) {
	for text, want := range goodFiles {
		if hosts, err := Parse(strings.NewReader(text)); err != nil || show(hosts) != want {
			t.Errorf("Parse(%q) = %s, %v; want %s", text, show(hosts), err, want)
		}
	}
	for text, want := range badFiles {
		if hosts, err := Parse(strings.NewReader(text)); err == nil || !strings.Contains(err.Error(), want) {
			t.Errorf("Parse(%.40q) = %.40s, %v; want an error with %s", text, show(hosts), err, want)
		}
	}
}

func TestParseList(t *testing.T) {
	hosts, err := ParseList("a, b[1,3]:8 [::1]:2,\na,")
	if want := "a/2 b1/8 b3/8 ::1/2"; err != nil || show(hosts) != want {
		t.Errorf("got %s, %v; want %s", show(hosts), err, want)
	}
}

// FuzzParse checks that what is accepted is safe to hand to ssh, and means the
// same when written out again.
func FuzzParse(f *testing.F) {
	for text := range goodFiles {
		f.Add(text)
	}
	f.Fuzz(func(t *testing.T, text string) {
		fromFile, _ := Parse(strings.NewReader(text))
		fromList, _ := ParseList(text)
		for _, hosts := range [][]Host{fromFile, fromList} {
			var file strings.Builder
			for _, h := range hosts {
				if h.Name[0] == '-' || strings.Contains(h.Name, "@-") || strings.ContainsAny(h.Name, " \t\r\n\x00'\"`$;&|<>(){}[]*?!\\") {
					t.Fatalf("accepted %q", h.Name)
				}
				file.WriteString("\n" + h.Name)
				if h.Slots != 0 {
					fmt.Fprintf(&file, " slots=%d", h.Slots)
				}
				if h.Port != 0 {
					fmt.Fprintf(&file, " port=%d", h.Port)
				}
			}
			if again, err := Parse(strings.NewReader(file.String())); !slices.Equal(again, hosts) {
				t.Fatalf("%s reads back as %s, %v", show(hosts), show(again), err)
			}
		}
	})
}
