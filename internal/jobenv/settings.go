package jobenv

import (
	"cmp"
	"fmt"
	"strconv"
	"strings"
	"time"
)

// Settings are allsum's own variables, which mean the same under any launcher.
type Settings struct {
	Interface, Transport string
	Timeout, Silence     time.Duration
	CallSites            bool
}

// ReadSettings reads them. An error quotes the variable and its value.
func ReadSettings(getenv func(string) string) (s Settings, err error) {
	s.Interface, s.Transport = getenv("ALLSUM_INTERFACE"), getenv("ALLSUM_TRANSPORT")
	if !ValidTransport(s.Transport) {
		return s, fmt.Errorf("ALLSUM_TRANSPORT=%q: want auto or tcp", s.Transport)
	}
	if s.CallSites, err = strconv.ParseBool(cmp.Or(strings.TrimSpace(getenv("ALLSUM_CALL_SITES")), "0")); err != nil {
		return s, fmt.Errorf("ALLSUM_CALL_SITES=%q: want 1 or 0", getenv("ALLSUM_CALL_SITES"))
	}
	if s.Timeout, err = duration(getenv, "ALLSUM_TIMEOUT"); err == nil {
		s.Silence, err = duration(getenv, "ALLSUM_SILENCE")
	}
	return s, err
}

// ValidTransport reports whether a name can choose the CPU's transports.
func ValidTransport(name string) bool { return name == "" || name == "auto" || name == "tcp" }

func duration(getenv func(string) string, name string) (time.Duration, error) {
	text := cmp.Or(strings.TrimSpace(getenv(name)), "0")
	if _, err := strconv.ParseFloat(text, 64); err == nil {
		text += "s"
	}
	d, err := time.ParseDuration(text)
	if err != nil {
		return 0, fmt.Errorf("%s=%q: want seconds, or a duration such as 2m", name, getenv(name))
	}
	return d, nil
}
