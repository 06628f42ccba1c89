// Package metrics serves a supervisor's figures to Prometheus. They are read at each scrape, so nothing is paid between
// scrapes, and a label goes when its subject does. No label holds anything that a client chose.
//
// It uses the model and encoder that are under client_golang, and not that library, whose initialisation would add over
// a millisecond to the start of every worker.
package metrics

import (
	"fmt"
	"slices"
	"strings"

	model "github.com/prometheus/client_model/go"

	"rcuda/proto/control"
	"rcuda/server/modules"
)

// Source is where the figures come from.
type Source struct {
	Status   func() *control.Status // as an administrator sees it
	Modules  func() modules.Stats
	Opened   func() uint64 // sessions so far
	Refusals *Refusals
}

func (s Source) collect() page {
	status, all := s.Status(), series{page: page{}}
	server := status.Server
	all.with("cuda_version", fmt.Sprint(server.CudaVersion), "driver", server.Driver, "version", server.Version).
		gauge("info", "The server's version and driver.", 1)
	all.gauge("sessions", "Sessions that are open.", float64(server.Sessions))
	all.gauge("sessions_limit", "The most sessions that may be open.", float64(server.MaxSessions))
	all.counter("sessions_opened_total", "Sessions that have been opened.", float64(s.Opened()))
	all.gauge("shares", "Shares that are reserved.", float64(len(status.Shares)))
	for reason, name := range reasonNames {
		all.with("reason", name).counter("refusals_total", "Connections that were refused.", float64(s.Refusals.counts[reason].Load()))
	}
	for i, c := range status.Cards {
		all.with("gpu", fmt.Sprint(i), "model", c.Name, "uuid", c.Uuid).card(c)
	}
	for _, t := range status.Tenants {
		all.with("tenant", t.Name).tenant(t)
	}
	all.cache(s.Modules())
	return all.page
}

func (s series) card(c *control.Card) {
	s.gauge("card_memory_bytes", "The card's memory.", float64(c.MemoryBytes))
	s.gauge("card_memory_used_bytes", "Memory that is in use.", float64(c.MemoryUsedBytes))
	s.gauge("card_memory_reserved_bytes", "Memory that shares have reserved.", float64(c.MemoryReservedBytes))
	s.gauge("card_compute_reserved_ratio", "The sum of the shares' compute caps.", float64(c.ComputeReservedPercent)/100)
	s.gauge("card_utilization_ratio", "How much of the last second the card was busy.", float64(c.UtilizationPercent)/100)
	s.gauge("card_shares", "Shares on the card.", float64(c.Shares))
	s.counter("card_device_seconds_total", "Device time that sessions have used.", c.DeviceSeconds)
}

func (s series) tenant(t *control.Tenant) {
	s.gauge("tenant_sessions", "The tenant's open sessions.", float64(t.Sessions))
	s.gauge("tenant_shares", "The tenant's shares.", float64(t.Shares))
	s.gauge("tenant_memory_used_bytes", "Device memory that the tenant is using.", float64(t.MemoryUsedBytes))
	s.gauge("tenant_memory_reserved_bytes", "Device memory in the tenant's shares.", float64(t.MemoryReservedBytes))
	s.gauge("tenant_pinned_bytes", "Page-locked memory that the tenant has on the server.", float64(t.PinnedBytes))
	s.counter("tenant_device_seconds_total", "Device time that the tenant has used.", t.DeviceSeconds)
	s.counter("tenant_received_bytes_total", "Calls and data from the tenant's sessions.", float64(t.ReceivedBytes))
	s.counter("tenant_sent_bytes_total", "Replies and data to the tenant's sessions.", float64(t.SentBytes))
}

func (s series) cache(c modules.Stats) {
	s.gauge("module_cache_bytes", "Memory that the module cache holds.", float64(c.Bytes))
	s.gauge("module_cache_limit_bytes", "The most that it may hold.", float64(c.Limit))
	s.gauge("module_cache_modules", "Modules in the cache.", float64(c.Entries))
	s.counter("module_cache_hits_total", "Modules that a client did not have to send.", float64(c.Hits))
	s.counter("module_cache_stores_total", "Modules that a client sent and the cache took.", float64(c.Stores))
	s.counter("module_cache_evictions_total", "Modules that were dropped to make room.", float64(c.Evictions))
}

// page is the metrics of one scrape, by name.
type page map[string]*model.MetricFamily

// series adds metrics that have the same labels to a page.
type series struct {
	page   page
	labels []*model.LabelPair
}

// with takes names and values in turn.
func (s series) with(labels ...string) series {
	s.labels = nil
	for pair := range slices.Chunk(labels, 2) {
		s.labels = append(s.labels, &model.LabelPair{Name: &pair[0], Value: new(strings.ToValidUTF8(pair[1], "\ufffd"))})
	}
	return s
}

func (s series) gauge(name, help string, value float64) {
	s.add(name, help, model.MetricType_GAUGE, &model.Metric{Gauge: &model.Gauge{Value: &value}})
}

func (s series) counter(name, help string, value float64) {
	s.add(name, help, model.MetricType_COUNTER, &model.Metric{Counter: &model.Counter{Value: &value}})
}

func (s series) add(name, help string, kind model.MetricType, metric *model.Metric) {
	if s.page[name] == nil {
		s.page[name] = &model.MetricFamily{Name: new("rcuda_" + name), Help: &help, Type: &kind}
	}
	metric.Label = s.labels
	s.page[name].Metric = append(s.page[name].Metric, metric)
}
