"""What shops' exports say of drafts and sold-out products."""

import json

import pytest

from splitrec.training.data.readers.item_columns import ItemOptions
from splitrec.training.data.readers.items import read_item_changes, read_items

SHOPIFY = "Handle,Title,Vendor,Variant SKU,"
STOCK = "Variant Inventory Tracker,Variant Inventory Qty,Variant Inventory Policy"
# In each, the items whose ids start with "no" are unavailable.
FILES = {
    "plain": "item,title,available\nyes,A,true\nno,B,false\n",
    "Shopify's status": SHOPIFY + "Status\nyes,A,V,1,active\nyes,,,2,\nno,B,V,3,draft\nno2,C,V,4,Archived\n",
    "Shopify's published": SHOPIFY + "Published,Status\nyes,A,V,1,TRUE,active\nno,B,V,2,FALSE,active\n",
    "Shopify's stock": SHOPIFY
    + STOCK
    + "\nyes,A,V,1,shopify,0,deny\nyes,,,2,shopify,3,deny\nno,B,V,3,shopify,-1,deny\n"
    "yes2,C,V,4,shopify,0,continue\nyes3,D,V,5,,0,deny\n",
    "WooCommerce": "ID,SKU,Name,Published,In stock?,Visibility in catalog,Parent\n1,yes,A,1,backorder,visible,\n"
    "2,no,B,-1,1,visible,\n3,no2,C,0,1,visible,\n4,no3,D,1,0,visible,\n5,no4,E,1,1,hidden,\n6,no5,F,1,1,visible,id:2\n"
    "7,no6,G,1,1,visible,no2\n",
    "Magento": "sku,name,product_online,is_in_stock\nyes,A,1,1\nno,B,2,1\nno2,C,1,0\nno3,D,0,1\n",
    "Wix": "handleId,sku,name,visible,inventory\na,yes,A,true,InStock\nb,no,B,false,4\nc,no2,C,true,OutOfStock\n"
    "d,no3,D,true,0\n",
    "PrestaShop": "Product ID;Active (0/1);Name *\nyes;1;A\nno;0;B\n",
    "a typeset minus": "item,title,published\nyes,A,1\nno,B,−1\n",
    "pandas": "item,title,is_active\nyes,A,1.0\nno,B,0.0\nyes2,C,\n",
    "two columns": "item,title,available,availability\nyes,A,1,in stock\nno,B,1,out of stock\n",
    "a negated column": "item,title,archived\nyes,A,false\nno,B,true\n",
    "other meanings": "item,title,published,status,inventory\nyes,A,1999,used,0\nyes2,B,0,new,2\n",
}


@pytest.mark.parametrize("text", FILES.values(), ids=FILES)
def test_drafts_and_sold_out_products_are_unavailable(tmp_path, text):
    (path := tmp_path / "items.csv").write_text(text, "utf-8")
    changes = [change for _, change in read_item_changes(path)]
    expected = {change["item"] for change in changes if change["item"].startswith("no")}
    assert {change["item"] for change in changes if change.get("available") is False} == expected
    assert read_items(path).unavailable == expected


def test_a_shopify_draft_hides_all_of_its_variants(tmp_path):
    (path := tmp_path / "items.csv").write_text(SHOPIFY + "Status\na,A,V,a1,draft\na,,,a2,\nb,B,V,b1,active\nb,,,b2,\n")
    changes = read_item_changes(path, ItemOptions(id_col="Variant SKU"))
    assert [change.get("available") for _, change in changes] == [False, False, True, True]


def test_typed_files_are_read_alike(tmp_path):
    rows = [{"item": "a", "title": "A", "published": True}, {"item": "b", "title": "B", "published": False}]
    (path := tmp_path / "items.jsonl").write_text("\n".join(map(json.dumps, rows)))
    assert [change["available"] for _, change in read_item_changes(path)] == [True, False]
