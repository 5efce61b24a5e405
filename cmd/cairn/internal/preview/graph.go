package preview

import (
	"context"
	"fmt"
	"slices"
	"strings"
	"unicode"
)

// releaseGraph is the union of the rollout order of several clusters. The order consists of tiers, which are groups of
// releases that roll out in sequence, and of the dependencies in each release's needs field.
type releaseGraph struct {
	clusterCount int
	tiers        []string
	nodes        []*releaseNode
	nodesByName  map[string]*releaseNode
	// edges holds one line of Mermaid for each entry of needs.
	edges []string
}

type releaseNode struct {
	name          string
	id, tierIndex int
	clusterNames  []string
}

// RenderGraph returns the tiers and needs of the selected clusters as a Mermaid flowchart, whose arrows follow the
// rollout order. If a release is in only some of the clusters, its label lists those clusters.
func (w *Workspace) RenderGraph() (string, error) {
	graph := &releaseGraph{nodesByName: map[string]*releaseNode{}}
	validationErrors := findingSet{}
	for _, clusterName := range w.listSelectedClusters() {
		cluster, err := w.compileCluster(context.Background(), w.workTree, clusterName)
		if err != nil {
			return "", err
		}
		validationErrors.addFindings(clusterName, cluster.listCompileErrors()...)
		graph.addCluster(cluster)
	}
	if len(validationErrors) > 0 {
		return "", validationErrors.joinErrors()
	}
	return graph.formatMermaid(), nil
}

func (g *releaseGraph) addCluster(cluster *compiledCluster) {
	g.clusterCount++
	g.tiers = cluster.Tiers
	for _, release := range cluster.Releases {
		node := g.nodesByName[release.Name]
		if node == nil {
			node = &releaseNode{name: release.Name, id: len(g.nodes), tierIndex: release.Tier}
			g.nodes = append(g.nodes, node)
			g.nodesByName[release.Name] = node
		}
		node.clusterNames = append(node.clusterNames, cluster.name)
		for _, dependency := range release.Needs {
			g.edges = append(g.edges, fmt.Sprintf("  r%d --> r%d\n", g.nodesByName[dependency].id, node.id))
		}
	}
}

func (g *releaseGraph) formatMermaid() string {
	var text strings.Builder
	text.WriteString("flowchart LR\n")
	edges := slices.Clone(g.edges)
	previousTierIndex := -1
	for tierIndex, tier := range g.tiers {
		nodes := slices.DeleteFunc(slices.Clone(g.nodes), func(node *releaseNode) bool { return node.tierIndex != tierIndex })
		if len(nodes) == 0 {
			continue
		}
		fmt.Fprintf(&text, "  subgraph t%d[\"%s\"]\n", tierIndex, escapeMermaid(tier))
		for _, node := range nodes {
			label := node.name
			if len(node.clusterNames) < g.clusterCount {
				label += " (" + formatList(node.clusterNames) + ")"
			}
			fmt.Fprintf(&text, "    r%d[\"%s\"]\n", node.id, escapeMermaid(label))
		}
		text.WriteString("  end\n")
		if previousTierIndex >= 0 {
			edges = append(edges, fmt.Sprintf("  t%d ==> t%d\n", previousTierIndex, tierIndex))
		}
		previousTierIndex = tierIndex
	}
	slices.Sort(edges)
	return text.String() + strings.Join(slices.Compact(edges), "")
}

// escapeMermaid replaces each character that may be Mermaid syntax with its entity code.
func escapeMermaid(text string) string {
	var escaped strings.Builder
	for _, character := range text {
		if unicode.IsLetter(character) || unicode.IsDigit(character) || strings.ContainsRune(" -.,()", character) {
			escaped.WriteRune(character)
		} else {
			fmt.Fprintf(&escaped, "#%d;", character)
		}
	}
	return escaped.String()
}
