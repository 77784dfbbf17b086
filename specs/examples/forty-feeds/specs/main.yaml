project: stores
variables: {env: dev}
lists:
  stores: [athens, berlin, bern, brussels, dublin, helsinki, lisbon, london, madrid, oslo,
           paris, prague, riga, rome, sofia, tallinn, vienna, vilnius, warsaw, zagreb]
sources:
  inbox: {type: local, path: "inbox/${var.env}"}
targets:
  warehouse: {type: sqlite, path: "out/${var.env}.db"}
templates:
  store_feed:
    source: inbox
    target: warehouse
    tags: ${each}
    columns:
      store: {type: text, value: "${each}"}
      day: {type: date, value: "${FILE?match('[0-9-]{10}')}"}
      sku: {type: text, required: true}
mappings:
  sales_${each}:
    extends: store_feed
    for_each: stores
    files: ${each}/sales_*.csv
    columns: {quantity: integer, total: "decimal(12,2)"}
  stock_${each}:
    extends: store_feed
    for_each: stores
    files: ${each}/stock_*.csv
    mode: snapshot
    columns: {on_hand: integer}
