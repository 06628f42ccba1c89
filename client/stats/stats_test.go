package stats

import (
	"os"
	"path/filepath"
	"reflect"
	"strings"
	"sync"
	"testing"
)

func fileWith(t *testing.T, content string) string {
	path := filepath.Join(t.TempDir(), "stats.json")
	if err := os.WriteFile(path, []byte(content), 0o600); err != nil {
		t.Fatal(err)
	}
	return path
}

func TestResetWritesZeros(t *testing.T) {
	path := fileWith(t, strings.Repeat("old", 1000))
	err := Reset(path)
	text, _ := os.ReadFile(path)
	const want = `{"version":1,"transport":"","calls":0,"round_trips":0,"bytes_sent":0,"bytes_received":0,"functions":{}}`
	if got := strings.Join(strings.Fields(string(text)), ""); err != nil || got != want {
		t.Errorf("got %s, %v", got, err)
	}
}

func TestResetSparesWhatIsNoReport(t *testing.T) {
	path := filepath.Join(t.TempDir(), "program")
	for content, spared := range map[string]bool{"\x7fELF": true, "": false, `{"version":1,"calls":3}`: false} {
		if err := os.WriteFile(path, []byte(content), 0o600); err != nil {
			t.Fatal(err)
		}
		err := Reset(path)
		if after, _ := os.ReadFile(path); (err != nil) != spared || (string(after) == content) != spared {
			t.Errorf("%q: got %v, and the file holds %q", content, err, after)
		}
	}
}

func TestConcurrentAddsAllCount(t *testing.T) {
	path := filepath.Join(t.TempDir(), "new.json")
	var writers sync.WaitGroup
	for range 50 {
		writers.Go(func() {
			if err := Add(path, map[string]Counters{"a": {1, 2, 3, 4}, "b": {Calls: 10}, "unused": {}}); err != nil {
				t.Error(err)
			}
		})
	}
	writers.Wait()
	want := Report{Version: 1, Counters: Counters{550, 100, 150, 200}, Functions: map[string]Counters{"a": {50, 100, 150, 200}, "b": {Calls: 500}}}
	if got, err := Read(path); err != nil || !reflect.DeepEqual(got, want) {
		t.Errorf("got %+v, %v", got, err)
	}
}

func TestAddLeavesOtherFilesAlone(t *testing.T) {
	for content, want := range map[string]string{"my notes": "not a report", `{"version":2}`: "version 2", "{}": "version 0"} {
		path := fileWith(t, content)
		err := Add(path, map[string]Counters{"a": {Calls: 1}})
		if after, _ := os.ReadFile(path); err == nil || !strings.Contains(err.Error(), want) || string(after) != content {
			t.Errorf("%s: got %v, and the file holds %s", content, err, after)
		}
	}
	if err := Reset(os.DevNull); err == nil || !strings.Contains(err.Error(), "not a regular file") {
		t.Errorf("got %v", err)
	}
}

func TestReadsFileSavedByAnEditor(t *testing.T) {
	if got, err := Read(fileWith(t, "\ufeff{\"version\": 1,\r\n\"calls\": 3}\r\n")); err != nil || got.Calls != 3 {
		t.Errorf("got %+v, %v", got, err)
	}
}

func TestReportNamesEveryTransport(t *testing.T) {
	path := filepath.Join(t.TempDir(), "new.json")
	tcp, rdma := Session{Transport: "tcp"}, Session{Transport: "rdma"}
	rdma.RDMA.Sends = 3
	for _, step := range []struct {
		sessions []Session
		want     string
		sends    uint64
	}{{nil, "", 0}, {[]Session{tcp, tcp}, "tcp", 0}, {[]Session{rdma}, "rdma+tcp", 3}, {[]Session{rdma, tcp}, "rdma+tcp", 6}} {
		if err := Add(path, nil, step.sessions...); err != nil {
			t.Fatal(err)
		}
		if got, err := Read(path); err != nil || got.Transport != step.want || got.RDMA.Sends != step.sends {
			t.Errorf("got %+v, %v; want %+v", got, err, step)
		}
	}
}
